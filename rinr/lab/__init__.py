"""The quickstart's sample: a small molecular-biology lab, with tools and generated logs."""
