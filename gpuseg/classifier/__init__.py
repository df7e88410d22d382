"""The trainable stack: features, LightGBM and an SVM, and XGBoost on their scores."""
