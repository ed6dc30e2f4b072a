"""The studies of Huang, Wu and Zhang, "What Should Agents Say?" (arXiv 2606.05304v1), which introduced PACT."""
