"""The resumable run: plan, search into a journal, write; and the merge of shards."""
