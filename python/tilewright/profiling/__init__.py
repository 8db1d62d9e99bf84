"""`tw.profile`: where each role of a kernel spends its time, from probes that the compiler puts inside it."""
