"""A kernel's loop IR as LLVM text."""
