"""From each kernel language to PTX or LLVM IR, and from its launches to steps. Runs in the sandbox."""
