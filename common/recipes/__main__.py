from common.recipes import BUILT_IN
from common.recipes.files import write_configs
from common.store.catalogue import built_in_bundles

for name, folder in built_in_bundles().items():
    write_configs(BUILT_IN[name], folder)
    print(f"Wrote {folder / 'configs'}.")
