"""The functions that carry out actions. Each takes the main screen, and `table` lists them all.

A handler that cannot act raises InputError, and the screen shows the message. A handler that waits
for a dialog or a thread is a coroutine.
"""
