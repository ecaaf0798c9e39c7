"""Unlimited-OCR 1 and 2, DeepSeek-OCR and nano: the DeepEncoder with an MoE decoder."""
