/* The miller keeps one part in sixteen. */
int toll(int grams) {
    return grams / 16;
}
