"""The field numbers and enum values that we use from parquet.thrift, under the names that they have there."""


class FileMetaData:
    NUM_ROWS = 3
    ROW_GROUPS = 4


class RowGroup:
    COLUMNS = 1
    TOTAL_BYTE_SIZE = 2
    NUM_ROWS = 3


class ColumnChunk:
    FILE_OFFSET = 2
    """A field that is obsolete, but required."""
    META_DATA = 3


class ColumnMetaData:
    TYPE = 1
    ENCODINGS = 2
    PATH_IN_SCHEMA = 3
    CODEC = 4
    NUM_VALUES = 5
    TOTAL_UNCOMPRESSED_SIZE = 6
    TOTAL_COMPRESSED_SIZE = 7
    DATA_PAGE_OFFSET = 9
    DICTIONARY_PAGE_OFFSET = 11


class PageHeader:
    TYPE = 1
    UNCOMPRESSED_PAGE_SIZE = 2
    COMPRESSED_PAGE_SIZE = 3
    DATA_PAGE_HEADER = 5
    DICTIONARY_PAGE_HEADER = 7


class DataPageHeader:
    NUM_VALUES = 1
    ENCODING = 2
    DEFINITION_LEVEL_ENCODING = 3
    REPETITION_LEVEL_ENCODING = 4


class DictionaryPageHeader:
    NUM_VALUES = 1
    ENCODING = 2


class Type:
    INT32 = 1


class Encoding:
    PLAIN = 0
    RLE = 3
    RLE_DICTIONARY = 8


class CompressionCodec:
    ZSTD = 6


class PageType:
    DATA_PAGE = 0
    DICTIONARY_PAGE = 2
