package app

import (
	"errors"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source/standalone"
)

// checkFiles finds the faults that stop no start: mostly those of the files that the agent follows, which may be
// corrected as it runs.
func checkFiles(cfg *config.Config, enabled []extmgr.Member) error {
	var faults []error
	if isStandalone(cfg) {
		faults = append(faults, standalone.Check(cfg.Standalone.Path))
	}
	for _, member := range enabled {
		if checker, ok := member.Extension.(extensions.ConfigChecker); ok {
			faults = append(faults, checker.CheckConfig(extrun.Host(cfg)))
		}
	}
	return errors.Join(faults...)
}
