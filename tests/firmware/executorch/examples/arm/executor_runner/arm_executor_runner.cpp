// Not compiled. The real one writes ones into its inputs by ET_FORALL_SCALAR_TYPES.
