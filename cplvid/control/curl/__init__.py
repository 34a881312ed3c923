"""CURL (Laskin et al.): soft actor-critic with a contrastive encoder."""
