#define ROUNDS 500000u
#define EXECUTE "_ZN10executorch7runtime6Method7executeEv"
