"""Who is calling, and what a person has allowed: tokens, JWTs and approvals."""
