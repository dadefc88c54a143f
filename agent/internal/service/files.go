package service

import (
	"errors"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/agent/internal/isolate"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/config"
	"github.com/l2agent/l2agent/internal/intent/standalone"
)

// checkFiles reads the files that the agent follows as it runs. A start does not depend on them, since they may
// be corrected at any time.
func checkFiles(cfg *config.Config, enabled []extmgr.Member) error {
	var faults []error
	if isStandalone(cfg) {
		faults = append(faults, standalone.Check(cfg.Standalone.Path))
	}
	for _, member := range enabled {
		if checker, ok := member.Extension.(extensions.FileChecker); ok {
			faults = append(faults, checker.CheckFiles(isolate.Host(cfg)))
		}
	}
	return errors.Join(faults...)
}
