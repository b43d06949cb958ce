"""What is measured: task files, their readers and the generated toy task."""

from bench.tasks.errors import TaskError
from bench.tasks.loading import load_task
from bench.tasks.reading import builtin_tasks, read_task_file
from bench.tasks.splits import Split, Task
from bench.tasks.tables import read_table
from bench.tasks.taskfile import TaskFile

__all__ = ["Split", "Task", "TaskError", "TaskFile", "builtin_tasks", "load_task", "read_table", "read_task_file"]
