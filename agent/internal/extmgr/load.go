package extmgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/external"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/config"
)

var validName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// Load makes the extensions that cfg enables, in its order, and gives them their options.
// No extension may take one of the reserved names.
func Load(cfg *config.Config, defs []extensions.Definition, reserved []string) ([]Member, error) {
	defs, err := withExternal(cfg, defs)
	if err != nil {
		return nil, err
	}
	known := map[string]extensions.Extension{}
	for _, def := range defs {
		ext := def()
		switch name := ext.Name(); {
		case !validName.MatchString(name):
			return nil, fmt.Errorf("extension name %q: use up to 64 lower-case letters, digits and underscores, starting with a letter", name)
		case known[name] != nil || slices.Contains(reserved, name):
			return nil, fmt.Errorf("extension name %q is taken in this build; give the extension another", name)
		default:
			known[name] = ext
		}
	}

	var loaded []Member
	var errs []error
	for _, name := range cfg.Agent.Extensions {
		ext := known[strings.ToLower(name)]
		if ext == nil {
			errs = append(errs, fmt.Errorf("[agent] extensions: there is no extension %q; this build has: %s",
				name, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
			continue
		}
		if slices.ContainsFunc(loaded, func(m Member) bool { return m.Extension.Name() == ext.Name() }) {
			continue
		}
		m := Member{Extension: ext, Required: slices.Contains(cfg.Agent.RequiredExtensions, name)}
		err := configure(cfg, ext)
		if declarer, ok := ext.(extensions.Declarer); ok && err == nil {
			m.Needs = declarer.Needs()
			if err = checkNeeds(m.Needs); err != nil {
				err = fmt.Errorf("extension %s: %w", name, err)
			}
		}
		loaded, errs = append(loaded, m), append(errs, err)
	}
	return loaded, errors.Join(errs...)
}

// withExternal adds a stand-in for each extension that is a program of its own.
func withExternal(cfg *config.Config, defs []extensions.Definition) ([]extensions.Definition, error) {
	defs = slices.Clip(defs)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(cfg.Agent.ExternalExtensions))) {
		if !slices.Contains(cfg.Agent.Extensions, name) {
			return nil, fmt.Errorf("[agent] external_extensions: %s is not loaded; add it to [agent] extensions, which gives its rank", name)
		}
		defs = append(defs, func() extensions.Extension { return external.New(name, cfg) })
	}
	return defs, nil
}

func configure(cfg *config.Config, ext extensions.Extension) error {
	configurable, ok := ext.(extensions.Configurable)
	if !ok {
		return nil
	}
	sections := map[string][]config.Option{}
	for _, o := range configurable.Options() {
		section := cmp.Or(o.Section, ext.Name())
		sections[section] = append(sections[section],
			config.Option{Name: o.Name, Help: o.Help, Default: o.Default, Required: o.Required, Set: o.Set})
	}
	var errs []error
	for _, section := range slices.Sorted(maps.Keys(sections)) {
		errs = append(errs, cfg.Section(section, sections[section]))
	}
	return errors.Join(errs...)
}
