enum gate { SHUT, HALF, OPEN };

enum gate gate_for(int level) {
    if (level < 20) return SHUT;
    return level < 60 ? HALF : OPEN;
}
