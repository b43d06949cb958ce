"""The committed records, and the script that makes LEADERBOARD.md from them."""
