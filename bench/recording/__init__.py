"""From stored outputs, or an outside model's predictions, to what a report reads."""
