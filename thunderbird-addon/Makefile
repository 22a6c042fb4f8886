INSTALLED := node_modules/.package-lock.json

.PHONY: xpi lint test

xpi: $(INSTALLED)
	node build.mjs

lint: $(INSTALLED)
	npx tsc
	npx biome ci --error-on-warnings .

test: $(INSTALLED)
	npx vitest run

$(INSTALLED): package.json package-lock.json
	npm ci --ignore-scripts
