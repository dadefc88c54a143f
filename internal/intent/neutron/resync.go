package neutron

// Resync asks the server for everything again, in the background. Reads go on giving what is known.
func (s *Source) Resync() { s.update(func() { s.resync("an operator asked") }) }
