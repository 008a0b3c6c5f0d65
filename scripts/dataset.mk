# Proposals for a dataset, in shards. Copy this beside your data, or run it as it is:
#
#   make -f scripts/dataset.mk -j4 IMAGES=photos OUTPUT=proposals.h5 OPTIONS="--top 2000"

IMAGES ?= images
OUTPUT ?= proposals.h5
SHARDS ?= 4
# Options of `selsearch run`. A change of settings needs --overwrite among them.
OPTIONS ?=
# Cores for each shard. `make -j` decides how many shards run at once.
JOBS ?= 1
SELSEARCH ?= selsearch

PARTS := $(foreach i,$(shell seq 0 $$(($(SHARDS) - 1))),$(OUTPUT).shards/$(i)-of-$(SHARDS).h5)

$(OUTPUT): $(PARTS)
	$(SELSEARCH) merge $^ -o $@ --allow-failures $(filter --prune --overwrite,$(OPTIONS))

# Status 3 (some images failed) must not block the merge, which judges the failures of all.
$(OUTPUT).shards/%-of-$(SHARDS).h5: $(OUTPUT).shards/inputs
	$(SELSEARCH) run "$(IMAGES)" $(OPTIONS) -j $(JOBS) --shard $*/$(SHARDS) -o $@ || [ $$? -eq 3 ]

# A folder's own time misses edits and subfolders, and Make cannot see changed options. So this
# file is renewed whenever the options differ, or any file changed after it: an image, or a list
# or config among the options.
$(OUTPUT).shards/inputs: export SETTINGS = $(IMAGES) $(OPTIONS)
$(OUTPUT).shards/inputs: FORCE
	@mkdir -p $(@D)
	@[ -f $@ ] && [ "$$(cat $@)" = "$$SETTINGS" ] && [ -z "$$(find -L "$(IMAGES)" \
		$(wildcard $(filter-out -%,$(subst =, ,$(OPTIONS)))) -cnewer $@ 2>&1 | head -n 1)" ] \
		|| printf '%s\n' "$$SETTINGS" > $@

.PHONY: FORCE
# A shard appears only when whole, so Make never needs to delete one. A merged file with too many
# failed images must not count as made.
.PRECIOUS: $(OUTPUT).shards/%-of-$(SHARDS).h5
.DELETE_ON_ERROR:
