// Package scaffold writes the module that a new extension starts from.
package scaffold

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"go/format"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/l2agent/l2agent/internal/pipeline"
)

// AgentModule is the module that the new one requires.
const AgentModule = "github.com/l2agent/l2agent"

//go:embed template
var templates embed.FS

// bundled is spelt out to keep the extensions' code out of agentctl.
var bundled = []string{"dhcp", "dns_forwarder", "fdb", "local_ip", "log", "metadata_path", "qos", "static_flows"}

var (
	validName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,63}$`)
	// validModule is a little stricter than Go.
	validModule = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(/[A-Za-z0-9_][A-Za-z0-9_.-]*)*$`)
	// validVersion is that of a release or a commit, and not of a tree with changes, which ends in "+dirty".
	validVersion = regexp.MustCompile(`^v[01]\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)
	agentsModule = regexp.MustCompile(`(?m)^module\s+` + regexp.QuoteMeta(AgentModule) + `\s*$`)
)

// Options describe a new module.
type Options struct {
	// Name is that of its folder, and of the extension once hyphens are underscores.
	Name string
	// Module is its path. The default is example.com/NAME.
	Module string
	// Checkout is a folder with the agent's source. Without one, the module requires the first of Versions
	// that Go could look for.
	Checkout string
	Versions []string
}

// Module is a module that is ready to be written. Its fields fill the templates.
type Module struct {
	Dir       string `json:"directory"`
	Extension string `json:"extension"`
	Path      string `json:"module"`
	Package   string `json:"-"`
	// Version is the agent's, and Checkout its absolute path if that stands in for the version.
	Version  string `json:"requires"`
	Checkout string `json:"checkout,omitempty"`
}

// CheckNames finds the faults in the name and the module's path.
func (o Options) CheckNames() error {
	extension := strings.ReplaceAll(o.Name, "-", "_")
	switch {
	case !validName.MatchString(o.Name):
		return fmt.Errorf("%q cannot name an extension; use up to 64 lower-case letters, digits, underscores and hyphens, starting with a letter", o.Name)
	case pipeline.IsReservedName(extension), slices.Contains(bundled, extension):
		return fmt.Errorf("the agent has a part called %s already; choose another name", o.Name)
	case o.Module != "" && (!validModule.MatchString(o.Module) || strings.HasPrefix(o.Module+"/", AgentModule+"/")):
		return fmt.Errorf("--module: %q cannot be the module's path; give one like example.com/team/%s", o.Module, o.Name)
	}
	return nil
}

// Write makes the module's folder in parent. After an error there is none, or the one that was there is untouched.
func Write(parent string, o Options) (Module, error) {
	m, err := plan(parent, o)
	if err != nil {
		return m, err
	}
	if err := os.Mkdir(m.Dir, 0o755); errors.Is(err, fs.ErrExist) {
		return m, fmt.Errorf("%s exists already; remove it, or choose another name", m.Dir)
	} else if err != nil {
		return m, err
	}
	err = fs.WalkDir(templates, "template", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return m.render(path)
	})
	if err != nil {
		err = errors.Join(err, os.RemoveAll(m.Dir))
	}
	return m, err
}

func plan(parent string, o Options) (Module, error) {
	if err := o.CheckNames(); err != nil {
		return Module{}, err
	}
	m := Module{Dir: filepath.Join(parent, o.Name), Extension: strings.ReplaceAll(o.Name, "-", "_"), Path: cmp.Or(o.Module, "example.com/"+o.Name)}
	m.Package = strings.ReplaceAll(m.Extension, "_", "")
	if token.IsKeyword(m.Package) || m.Package == "main" || m.Package == "documentation" {
		m.Package += "ext" // Go cannot import a package with one of those names.
	}
	if o.Checkout != "" {
		text, err := os.ReadFile(filepath.Join(o.Checkout, "go.mod"))
		if err != nil || !agentsModule.Match(text) {
			return m, fmt.Errorf("--checkout: %s is not the top of a checkout of l2agent, as it has no go.mod for %s", o.Checkout, AgentModule)
		}
		m.Version = "v0.0.0"
		m.Checkout, err = filepath.Abs(o.Checkout)
		return m, err
	}
	for _, version := range o.Versions {
		m.Version = "v" + strings.TrimPrefix(version, "v")
		if validVersion.MatchString(m.Version) {
			return m, nil
		}
	}
	return m, fmt.Errorf("this agentctl was built from no release or commit that a module could require (its version is %s); "+
		"give the folder of a checkout of l2agent with --checkout", cmp.Or(o.Versions...))
}

func (m Module) render(source string) error {
	t, err := template.ParseFS(templates, source)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := t.Execute(&out, m); err != nil {
		return err
	}
	text, path := out.Bytes(), filepath.Join(m.Dir, strings.TrimSuffix(strings.TrimPrefix(source, "template/"), ".tmpl"))
	if filepath.Ext(path) == ".go" {
		text, err = format.Source(text)
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}
