"""Operations on volumes: filters, masks, orientation and registration."""
