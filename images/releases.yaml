# What differs between ExecuTorch's releases. A wheel's own bounds on torch cannot be trusted, so each
# release's torch is named here. `sdk` says that its Linux wheels hold the C++ libraries and headers.
v1.0.1: {torch: 2.9.0, sdk: false}
v1.1.0: {torch: 2.10.0, sdk: false}
v1.2.0: {torch: 2.11.0, sdk: false}
v1.3.1: {torch: 2.12.1, sdk: false}
v1.4.1: {torch: 2.13.0, sdk: false}
v1.5.1: {torch: 2.13.0, sdk: true}
v1.6.0: {torch: 2.15.0, sdk: true}
