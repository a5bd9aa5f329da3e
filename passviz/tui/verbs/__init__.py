"""What the actions do: functions of the debugger's screen.

A verb that cannot act raises InputError, which the screen shows. One that waits, for an answer or
for a thread, is a coroutine.
"""
