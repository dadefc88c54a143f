package staticflows

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/watchfile"
)

var _ extensions.ConfigChecker = (*staticFlows)(nil)

// CheckConfig finds all that a reload would, but for the flows that only the switch can refuse.
func (s *staticFlows) CheckConfig(host extensions.Host) error {
	data, err := watchfile.Read(s.path, maxFileSize)
	if err != nil {
		return fmt.Errorf("[static_flows] path: %w", err)
	}
	entries, faults, err := parseFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	entries, idle, misplaced := placeAll(entries, host)
	taken := make(identities, len(entries))
	for i := range entries {
		if _, _, err := taken.admit(&entries[i], host); err != nil {
			faults = append(faults, fault{entries[i].line, err})
		}
	}
	return s.describe(slices.Concat(faults, misplaced, idle))
}
