# A newer C and C++ library, for a program that needs more than the images' own release has.
release: trixie
