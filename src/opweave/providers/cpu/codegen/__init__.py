"""Writing LLVM IR: a builder, arithmetic at every dtype, and vector code for expressions."""
