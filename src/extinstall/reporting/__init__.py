"""How problems and progress reach the user: findings, errors, the `Reporter`, and the redaction of secrets."""
