# What differs between ExecuTorch's releases. A wheel's own bounds on torch cannot be trusted, so each
# release's torch is named here. `sdk` says that its Linux wheels hold the C++ libraries and headers.
# `tools` are Arm's. Up to v1.2.0, tosa-tools was a git tag that has no wheel.
# `lacks` are the backends that its Linux wheel cannot export for, and `methods` where its stock runner takes only one.
v1.0.1: {torch: 2.9.0, sdk: false, tools: {vela: 4.4.1, tosa-tools: 2025.7.1}, lacks: [methods]}
v1.1.0: {torch: 2.10.0, sdk: false, tools: {vela: 4.5.0, tosa-tools: 2025.11.0}, lacks: [methods, qnn]}
v1.2.0: {torch: 2.11.0, sdk: false, tools: {vela: 5.0.0, tosa-tools: 2025.11.2}, lacks: [methods]}
v1.3.1: {torch: 2.12.1, sdk: false, tools: {vela: 5.0.0, tosa-tools: 2026.2.1, model-converter: 0.9.0}}
v1.4.1: {torch: 2.13.0, sdk: false, tools: {vela: 5.1.0, tosa-tools: 2026.5.0, model-converter: 0.9.0}}
v1.5.1: {torch: 2.13.0, sdk: true, tools: {vela: 5.1.0, tosa-tools: 2026.5.0, model-converter: 0.10.0}, lacks: [mps]}
v1.6.0: {torch: 2.15.0, sdk: true, tools: {vela: 5.2.0, tosa-tools: 2026.5.0, model-converter: 0.11.0}, lacks: [mps]}
