package extrun

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/pipeline"
)

var validName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// Named is an extension of either agent.
type Named interface{ Name() string }

// Pick makes the extensions that cfg enables, in its order. Of two with one name the later counts, so that a
// build's own extension is safe from one that a later release bundles.
// If some names are unknown, the others come with the error.
func Pick[E Named, D ~func() E](cfg *config.Config, definitions []D) ([]E, error) {
	known := map[string]E{}
	for _, define := range definitions {
		ext := define()
		name := ext.Name()
		if !validName.MatchString(name) {
			return nil, fmt.Errorf("extension name %q: use up to 64 lower-case letters, digits and underscores, starting with a letter", name)
		}
		if pipeline.IsReservedName(name) {
			return nil, fmt.Errorf("extension name %q is reserved for the agent; give the extension another", name)
		}
		known[name] = ext
	}

	var picked []E
	var errs []error
	for _, name := range cfg.Agent.Extensions {
		ext, ok := known[strings.ToLower(name)]
		if !ok {
			errs = append(errs, fmt.Errorf("[agent] extensions: there is no extension %q; this build has: %s",
				name, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
		} else if !slices.ContainsFunc(picked, func(other E) bool { return other.Name() == ext.Name() }) {
			picked = append(picked, ext)
		}
	}
	return picked, errors.Join(errs...)
}

// Host describes the host to an extension that has no API object yet.
func Host(cfg *config.Config) extensions.Host {
	return sealed.New[extensions.API](extapi.Host[extensions.Port]{Config: cfg}).Host()
}

// Configure gives an extension its options, if it has any, and has it check them.
func Configure(cfg *config.Config, ext Named) error {
	if err := setOptions(cfg, ext); err != nil {
		return err
	}
	checker, ok := ext.(extensions.Checker)
	if !ok {
		return nil
	}
	if err := checker.Check(); err != nil {
		return fmt.Errorf("extension %s: %w", ext.Name(), err)
	}
	return nil
}

func setOptions(cfg *config.Config, ext Named) error {
	configurable, ok := ext.(extensions.Configurable)
	if !ok {
		return nil
	}
	sections := map[string][]config.Option{}
	for _, o := range configurable.Options() {
		section := cmp.Or(o.Section, ext.Name())
		option := config.Option{Name: o.Name, Help: o.Help, Default: o.Default, Required: o.Required, Set: o.Set}
		if o.Idle != nil {
			option.Idle = func() string { return o.Idle(Host(cfg)) }
		}
		sections[section] = append(sections[section], option)
	}
	var errs []error
	for _, section := range slices.Sorted(maps.Keys(sections)) {
		errs = append(errs, cfg.Section(section, sections[section]))
	}
	return errors.Join(errs...)
}
