"""Starts a command inside the operating system's guard. It is Python because Node cannot make these system calls.

`warden` starts and ends the processes. `overlay`, or else `landlock` with `shadow`, keeps the files as they are.
`supervisor` sees the command's writes and connections before the kernel does. Only the standard library is used.
"""
