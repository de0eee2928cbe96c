"""What a kernel computes and where it reads, for the phases that cut and schedule it and for `codegen` alike."""
