package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/viper"
)

const (
	defaultGroup = "default"

	maxFileSize = 4 << 20
	maxItems    = 10_000
	// These two bound what $references can grow to.
	maxReferences = 200
	maxValueSize  = 1 << 20
)

// option is one row of the table of options.
type option struct {
	group, name string
	// aliases are older names, as "name" or "group.name".
	aliases []string
	// def is the default as an operator would write it, and defText describes one that is computed.
	def, defText string
	value        value
	// help is the reason for an option with no effect, and the remedy for a refused one.
	help     string
	standing standing
	secret   bool

	// needs must all be met for the option to have an effect, and so must sharedNeeds, which are its whole part's.
	needs, sharedNeeds []need
	// idle is an extension's own word on that: a reason, or nothing.
	idle func() string
	// inQuery is true if the query of transport_url has set it.
	inQuery bool
}

type standing int

const (
	honoured standing = iota
	noEffect
	// refused options stop the agent unless they are off.
	refused
)

func (o *option) String() string { return label(o.group, o.name) }

func label(group, name string) string {
	if group == defaultGroup {
		group = "DEFAULT"
	}
	return "[" + group + "] " + name
}

// keys returns the option's key and then those of its aliases.
func (o *option) keys() []string {
	keys := []string{key(o.group, o.name)}
	for _, alias := range o.aliases {
		group, name, ok := strings.Cut(alias, ".")
		if !ok {
			group, name = o.group, alias
		}
		keys = append(keys, key(group, name))
	}
	return keys
}

// key joins with a bracket, which no section's name can hold.
func key(group, name string) string { return group + "]" + name }

// settings holds the text of all assignments, and the options that claim them.
type settings struct {
	viper *viper.Viper
	codec *iniCodec
	// options is in the table's order; byKey also holds the aliases.
	options []*option
	byKey   map[string]*option
}

func newSettings(options []*option) *settings {
	s := &settings{byKey: map[string]*option{}}
	s.declare(options)
	names := map[string]bool{}
	for _, o := range options {
		names[o.name] = true
	}
	s.codec = &iniCodec{known: func(name string) bool { return names[name] }}
	codecs := viper.NewCodecRegistry()
	_ = codecs.RegisterCodec("ini", s.codec) // It cannot fail.
	// Names may hold dots, so the delimiter is one that they cannot hold.
	s.viper = viper.NewWithOptions(viper.WithCodecRegistry(codecs), viper.KeyDelimiter("\n"))
	s.viper.SetConfigType("ini")
	return s
}

func (s *settings) declare(options []*option) {
	s.options = append(s.options, options...)
	for _, o := range options {
		for _, k := range o.keys() {
			s.byKey[k] = o
		}
	}
}

func (s *settings) readFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("%s is over the limit of %d MiB for a configuration file", path, maxFileSize>>20)
	}
	return s.read(path, data)
}

func (s *settings) read(path string, data []byte) error {
	s.codec.file, s.codec.faults = path, nil
	s.codec.layer++
	if err := s.viper.MergeConfig(bytes.NewReader(data)); err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			err = cause
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(s.codec.faults...)
}

// override adds an assignment that beats all earlier ones.
func (s *settings) override(group, name, value, place string) *entry {
	s.codec.layer++
	e := &entry{group: group, name: name, value: value, place: place, layer: s.codec.layer}
	s.codec.entries = append(s.codec.entries, e)
	s.viper.Set(key(group, name), e)
	return e
}

func (s *settings) entryAt(key string) *entry {
	e, _ := s.viper.Get(key).(*entry)
	return e
}

// lookup returns the entry in force for an option, or nil. Within a file, the present name beats an alias.
func (s *settings) lookup(o *option) *entry {
	var best *entry
	for _, k := range o.keys() {
		if e := s.entryAt(k); e != nil && (best == nil || e.layer > best.layer) {
			best = e
		}
	}
	return best
}

// apply gives an option its value.
func (s *settings) apply(o *option) error {
	if o.standing == noEffect {
		return nil
	}
	text := o.def
	if e := s.lookup(o); e != nil && (e.value != "" || !o.value.emptyIsDefault) {
		text = e.value
	}
	x := expansion{settings: s, secret: o.secret}
	expanded, err := x.expand(o.group, text)
	if err == nil && strings.Count(expanded, ",") >= maxItems {
		err = fmt.Errorf("the list is over the limit of %d items", maxItems)
	}
	if err == nil {
		err = o.value.set(expanded)
		if err != nil && x.borrowed && !o.secret {
			err = errors.New("the value is not valid once its $references are filled in")
		}
	}
	if err == nil {
		return nil
	}
	if trailingComment.MatchString(text) {
		err = fmt.Errorf("%w (a comment needs a line of its own)", err)
	}
	return s.fault(o, err)
}

// fault gives an error the option's name and place, and keeps it for the report.
func (s *settings) fault(o *option, err error) error {
	e := s.lookup(o)
	if e == nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	if e.verdict == "" {
		e.verdict = err.Error()
	}
	return fmt.Errorf("%s: %s: %w", e.place, o, err)
}

var (
	trailingComment = regexp.MustCompile(`\s[#;]`)
	reference       = regexp.MustCompile(`\\\$|\$\$|\$[A-Za-z_][\w.]*|\$\{[A-Za-z_][\w.]*\}`)
)

// expansion fills in the $references of one value.
type expansion struct {
	settings *settings
	count    int
	// secret keeps the names of references out of errors: in a password they are a part of it.
	secret bool
	// borrowed is set once the value holds text from a secret or from another service's option.
	borrowed bool
}

func (x *expansion) expand(group, text string) (string, error) {
	var err error
	size := len(text)
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == `\$` || ref == "$$" || err != nil {
			return "$"
		}
		var value string
		value, err = x.resolve(group, strings.Trim(ref, "${}"))
		size += len(value)
		if size > maxValueSize {
			err = fmt.Errorf("its $references make it longer than %d MiB", maxValueSize>>20)
		}
		return value
	})
	return text, err
}

func (x *expansion) resolve(group, name string) (string, error) {
	x.count++
	if x.count > maxReferences {
		return "", fmt.Errorf("its $references form a loop, or number more than %d", maxReferences)
	}
	groups, short := []string{group, defaultGroup}, fold(name)
	if g, n, ok := strings.Cut(short, "."); ok {
		groups, short = []string{g}, n
	}
	for _, g := range groups {
		o, e := x.settings.byKey[key(g, short)], x.settings.entryAt(key(g, short))
		if o != nil {
			e = x.settings.lookup(o)
		}
		if e == nil && o == nil {
			continue
		}
		if o == nil || o.secret {
			x.borrowed, x.secret = true, true
		}
		if e == nil {
			return x.expand(g, o.def)
		}
		return x.expand(g, e.value)
	}
	if x.secret {
		return "", errors.New("a $ in the value names no option; write $$ for a dollar sign")
	}
	return "", fmt.Errorf("$%s names no option; write $$ for a dollar sign, or ${name} before a dot", name)
}
