"""What is measured: task files, their readers and the generated toy task."""

from bench.core.errors import TaskError
from bench.tasks.loading import load_task
from bench.tasks.splits import Split, Task
from bench.tasks.tables import read_table
from bench.tasks.taskfile import TaskFile, builtin_tasks, read_task_file

__all__ = ["Split", "Task", "TaskError", "TaskFile", "builtin_tasks", "load_task", "read_table", "read_task_file"]
