"""From stored outputs, or an outside model's predictions, to what a report reads. Only here are OOD labels used."""
