"""Tasks as Gymnasium environments that show pictures."""
