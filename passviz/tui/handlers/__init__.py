"""What the actions do: functions of the main screen, which `table` lists by the actions' names.

A handler that cannot act raises InputError, which the screen shows. One that waits, for an answer
or for a thread, is a coroutine.
"""
