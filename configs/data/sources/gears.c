/* The turns of a stone for each turn of the wheel. */
double ratio(int wheel_teeth, int pinion_teeth) {
    return (double)wheel_teeth / pinion_teeth;
}
