"""What the pairing tests share: real relays and devices, and just enough Nostr to misbehave."""
