# Scores on the whole benchmarks, scaled as in metrics.json: from the Unlimited-OCR reports, and for olmocr
# from the README of olmocr 0.4.27. None was measured here.
omnidocbench v1.6:
  metrics: [overall, text_edit, formula_cdm, table_teds, table_teds_s, reading_order_edit]
  models:
    Unlimited-OCR-2: [94.02, 0.038, 0.9629, 0.8960, 0.9270, 0.128]
    Unlimited-OCR: [93.92, 0.042, 0.9579, 0.9016, 0.9332, 0.129]
    TeleOCR: [96.91, 0.027, 0.9660, 0.9682, 0.9818, 0.118]
omnidocbench v1.5:
  metrics: [overall, text_edit, formula_cdm, table_teds, table_teds_s, reading_order_edit]
  models:
    Unlimited-OCR: [93.23, 0.038, 0.9261, 0.9093, 0.9407, 0.045]
    DeepSeek-OCR 2: [89.17, 0.049, 0.8685, 0.8560, 0.9006, 0.060]
    DeepSeek-OCR: [87.01, 0.073, 0.8337, 0.8497, 0.8880, 0.086]
mpdocbench:
  metrics: &documents
    [overall, text_edit, truncated_text_edit, formula_cdm, table_teds, truncated_table_teds, figure_f1,
     reading_order_edit, heading_teds]
  models:
    Unlimited-OCR-2: [84.59, 0.052, 0.100, 0.8939, 0.8778, 0.8954, 0.7291, 0.077, 0.6010]
    Unlimited-OCR: [61.89, 0.167, 0.605, 0.7371, 0.7351, 0.6076, 0.5319, 0.204, 0.3158]
    Qwen3.8-Max: [78.30, 0.057, 0.196, 0.8924, 0.8589, 0.6718, 0.7019, 0.097, 0.4880]
marathondocbench:
  metrics: *documents
  models:
    Unlimited-OCR-2: [77.06, 0.104, 0.123, 0.8793, 0.7481, 0.7111, 0.7179, 0.147, 0.4820]
    Kimi-K3: [33.74, 0.475, 0.664, 0.4050, 0.2780, 0.2630, 0.2138, 0.611, 0.2890]
olmocr:
  metrics:
    [overall, passed_in_arxiv_math, passed_in_old_scans_math, passed_in_table_tests, passed_in_old_scans,
     passed_in_headers_footers, passed_in_multi_column, passed_in_long_tiny_text, passed_in_baseline]
  models:
    olmOCR v0.4.0: [82.4, 0.830, 0.823, 0.849, 0.477, 0.961, 0.837, 0.819, 0.997]
    DeepSeek-OCR: [75.7, 0.772, 0.736, 0.802, 0.333, 0.961, 0.664, 0.794, 0.998]
    Marker 1.10.1: [76.1, 0.838, 0.668, 0.729, 0.335, 0.866, 0.800, 0.857, 0.993]
