"""Problems in KernelBench's form. All of this runs in the sandbox."""
