"""What training reads: from shards to streams of clips."""
