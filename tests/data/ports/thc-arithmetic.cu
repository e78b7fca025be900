__global__ void blocks(int *n) { *n = THCCeilDiv(*n, 64); }
long ANSWER() { return THCCeilDiv(3L, 2L) + THCRoundUp(33L, 8L); }
