package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// machine holds what the defaults depend on.
type machine struct {
	hostname, program string
	// searchDirs follow the home folder in the search for default files.
	searchDirs    []string
	canonicalName func(hostname string) string
}

// Load reads the settings from the arguments that follow the program's name, from an environment in
// the form of os.Environ, and from the files that they name.
//
// The error holds every fault, one to a line. Unless the arguments themselves are wrong, a Config comes
// with it, which is good only for Section and for the report of a check.
func (p *Program) Load(args, environ []string) (*Config, error) {
	hostname, _ := os.Hostname() // Without one, the check of host asks for the option.
	return p.load(args, environ, machine{
		hostname: hostname, program: filepath.Base(os.Args[0]),
		searchDirs: []string{"/etc/neutron", "/etc"}, canonicalName: canonicalName,
	})
}

// ArgumentError is Load's error if the arguments themselves are wrong.
type ArgumentError struct {
	error
	// Asked has only CheckConfig, DryRun and JSON.
	Asked *Config
}

// Checking reports whether the program is to print a report in the place of running.
func (c *Config) Checking() bool { return c.CheckConfig || c.DryRun }

// Load reads the L2 agent's settings.
func Load(args, environ []string) (*Config, error) { return L2Agent.Load(args, environ) }

func (p *Program) load(args, environ []string, m machine) (*Config, error) {
	flags, err := parseFlags(args, p.ownFlags()...)
	c := &Config{CheckConfig: hasFlag(flags, "check_config"), JSON: hasFlag(flags, "json")}
	c.DryRun = hasFlag(flags, "dry_run") && !c.CheckConfig
	switch {
	case hasFlag(flags, "help"):
		return nil, ErrHelp
	case hasFlag(flags, "version"):
		return nil, ErrVersion
	case err != nil:
		return nil, &ArgumentError{err, c}
	case c.JSON && !c.Checking():
		return nil, &ArgumentError{errors.New("--json shapes the report of a check such as --check-config; for a log in JSON, write --use-json"), c}
	}
	c.Log.Program = m.program
	c.OVS.RunDir = cmp.Or(getenv(environ, "OVS_RUNDIR"), "/var/run/openvswitch")
	s := newSettings(append(p.table(c, m), monitoringOptions(&c.Monitoring)...))
	c.settings = s

	var faults []error
	c.Files, err = p.findFiles(flags, getenv(environ, "HOME"), m)
	faults = append(faults, err)
	for _, path := range c.Files {
		faults = append(faults, s.readFile(path))
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			c.Warnings = append(c.Warnings, path+" is empty; restore it if it should hold settings")
		}
	}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(name, "OS_")
		if group, option, ok := strings.Cut(rest, "__"); ours && ok {
			s.override(fold(group), fold(option), value, name)
		}
	}
	for _, f := range flags {
		if s.byKey[key(defaultGroup, f.name)] != nil {
			s.override(defaultGroup, f.name, f.value, f.spelling)
		}
	}

	for _, o := range s.options {
		faults = append(faults, s.apply(o))
	}
	faults = append(faults, c.applyQuery(), c.review(s.options), c.check(p, m), c.readLogConfig(p.logger))
	c.compare(p)
	return c, errors.Join(faults...)
}

func hasFlag(flags []flag, name string) bool {
	return slices.ContainsFunc(flags, func(f flag) bool { return f.name == name })
}

func getenv(environ []string, name string) string {
	for _, variable := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// findFiles lists the files in the order of reading: default files, default folders, then those named.
func (p *Program) findFiles(flags []flag, home string, m machine) ([]string, error) {
	dirs := m.searchDirs
	if home != "" {
		dirs = append([]string{filepath.Join(home, ".neutron"), home}, dirs...)
	}
	// The Python agent's own files count under any name, so that the same arguments give the same settings.
	stems := slices.Compact(slices.Concat([]string{"neutron"}, p.replaces, []string{m.program}))
	var sources []flag
	for _, kind := range []struct{ flag, suffix string }{{"config_file", ".conf"}, {"config_dir", ".conf.d"}} {
		if hasFlag(flags, kind.flag) {
			continue
		}
		for _, stem := range stems {
			for _, dir := range dirs {
				path := filepath.Join(dir, stem+kind.suffix)
				if _, err := os.Stat(path); err == nil {
					sources = append(sources, flag{name: kind.flag, value: path})
					break
				}
			}
		}
	}

	var files []string
	var faults []error
	for _, f := range append(sources, flags...) {
		path := f.value
		if rest, ok := strings.CutPrefix(path, "~/"); ok && home != "" {
			path = filepath.Join(home, rest)
		}
		switch f.name {
		case "config_file":
			files = append(files, path)
		case "config_dir":
			entries, err := os.ReadDir(path)
			if err != nil {
				faults = append(faults, fmt.Errorf("cannot read the configuration folder: %w", err))
			}
			for _, e := range entries {
				if strings.HasSuffix(e.Name(), ".conf") && !strings.HasPrefix(e.Name(), ".") {
					files = append(files, filepath.Join(path, e.Name()))
				}
			}
		}
	}
	return files, errors.Join(faults...)
}

// canonicalName names the hypervisor as libvirt does, and so as Placement knows it.
func canonicalName(hostname string) string {
	if strings.HasPrefix(hostname, "localhost") || strings.Contains(hostname, ".") {
		return hostname
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	name, err := net.DefaultResolver.LookupCNAME(ctx, hostname)
	if err != nil || name == "" || strings.HasPrefix(name, "localhost") {
		return hostname
	}
	return strings.TrimSuffix(name, ".")
}
