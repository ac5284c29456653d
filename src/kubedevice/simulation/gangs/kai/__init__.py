"""NVIDIA's KAI scheduler, with its pod grouper."""
