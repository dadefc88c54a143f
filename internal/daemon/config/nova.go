package config

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"
)

const applicationCredential = "v3applicationcredential"

// Nova holds [nova], and the options of [DEFAULT] for its events.
type Nova struct {
	Notify             bool
	Interval, Lifetime time.Duration

	AuthURL string
	// User, Project and Domain are named in one of two ways. Domain is a scope, in place of Project.
	User, UserDomain, Project, ProjectDomain, Domain Named
	Password                                         string
	SystemScope                                      string
	// Credential is set if an application credential takes the place of password and scope.
	Credential       Named
	CredentialSecret string

	Region, Interface         string
	CAFile, CertFile, KeyFile string
	Insecure                  bool
	Timeout                   time.Duration

	authType      string
	defaultDomain Named
}

// Named is something of Keystone's, known by its id or else by its name.
type Named struct{ ID, Name string }

// Enabled reports whether Nova is to be told of changes.
func (n Nova) Enabled() bool { return n.Notify && n.AuthURL != "" }

func notifierOptions(n *Nova) []*option {
	return slices.Concat([]*option{
		opt("notify_nova_on_port_status_changes", boolean(&n.Notify), "true", "Tell Nova of changes, if `[nova] auth_url` is set."),
		opt("send_events_interval", seconds(&n.Interval), "2", "The pause after a request to Nova, in which further events gather.").needing(withNotify),
	},
		ignored("An event is tried for as long as `[nova] event_lifetime` says.", "http_retries"),
		ignored("Those events stay with neutron-server.", "notify_nova_on_port_data_changes"),
	)
}

func novaOptions(n *Nova) []*option {
	secret := func(o *option) *option { o.secret = true; return o }
	named := func(prefix string, field *Named, what string, aliases ...string) []*option {
		id := opt(prefix+"_id", text(&field.ID), "", "The id of "+what+".")
		name := opt(prefix+"_name", text(&field.Name), "", "Or its name.")
		for _, alias := range aliases {
			id.aliases = append(id.aliases, alias+"_id")
			name.aliases = append(name.aliases, alias+"_name")
		}
		return []*option{id, name}
	}
	return slices.Concat([]*option{
		opt("auth_url", text(&n.AuthURL), "", "Keystone's address, with or without `/v3`. If it is empty, Nova is told nothing."),
		opt("auth_type", text(&n.authType).orDefault(), "password", "`password`, `v3password` or `v3applicationcredential`. Any other is refused.", "auth_plugin"),
		opt("user_id", text(&n.User.ID), "", "The id of the user, who needs the right to create external events."),
		opt("username", text(&n.User.Name), "", "Or the name.", "user_name"),
		secret(opt("password", text(&n.Password), "", "The user's password.")).needing(withPassword),
	},
		named("user_domain", &n.UserDomain, "the user's domain"),
		allNeeding(withPassword, named("project", &n.Project, "the project to scope the token to", "tenant")),
		allNeeding(withPassword, named("project_domain", &n.ProjectDomain, "the project's domain")),
		named("default_domain", &n.defaultDomain, "the domain of a user or project for which none is given"),
		allNeeding(withPassword, named("domain", &n.Domain, "a domain to scope the token to, in place of a project")),
		allNeeding(withSecret, named("application_credential", &n.Credential, "the application credential")),
		[]*option{
			secret(opt("application_credential_secret", text(&n.CredentialSecret), "", "Its secret.")).needing(withSecret),
			opt("system_scope", text(&n.SystemScope), "", "`all`, to scope the token to the system in place of a project.").needing(withPassword),
			opt("region_name", text(&n.Region), "", "The region of Nova's entry in the catalog."),
			opt("endpoint_type", choice(&n.Interface, "public", "internal", "admin"), "public", "The interface of that entry."),
			opt("cafile", text(&n.CAFile), "", "The authority that signed Keystone's and Nova's certificates.").shownAs("the system's"),
			opt("certfile", text(&n.CertFile), "", "A client certificate."),
			opt("keyfile", text(&n.KeyFile), "", "Its key, unless that is in the same file."),
			opt("insecure", boolean(&n.Insecure), "false", "Do not check the certificates."),
			opt("timeout", timeout(&n.Timeout), "30", "How long a request may take. Neutron's default is no limit."),
			opt("event_lifetime", timeout(&n.Lifetime), "300", "For how long an event is retried, and kept by a standby. Make it Nova's `vif_plugging_timeout`. Not in Neutron."),
			opt("auth_section", parsed("text", new(string), n.unsupported), "", "Refused while Nova is told of changes: put the credentials in `[nova]` itself."),
			opt("trust_id", parsed("text", new(string), n.unsupported), "", "Refused likewise: scope the token to a project."),
		},
		ignored("They shape a Python library's log.", "collect_timing", "split_loggers"),
	)
}

// unsupported relies on [DEFAULT] having been read first.
func (n *Nova) unsupported(s string) (string, error) {
	if s != "" && n.Notify {
		return "", errors.New("it cannot be honoured; give a user and project, or an application credential, in [nova] itself")
	}
	return s, nil
}

// nova checks nothing while the sink is off, as the section may be meant for neutron-server.
func (k *checker) nova() {
	n := &k.Nova
	if !n.Enabled() {
		if e := k.settings.lookup(k.option(defaultGroup, "notify_nova_on_port_status_changes")); n.Notify && e != nil {
			k.warn(e, "has no effect without [nova] auth_url")
		}
		return
	}
	if u, err := url.Parse(n.AuthURL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" ||
		strings.HasSuffix(strings.TrimRight(u.Path, "/"), "/v2.0") {
		k.fail("nova", "auth_url", "write it like https://keystone.example:5000/v3")
	}
	var none Named
	n.UserDomain = cmp.Or(n.UserDomain, n.defaultDomain)
	n.ProjectDomain = cmp.Or(n.ProjectDomain, n.defaultDomain)
	switch n.authType {
	case "password", "v3password":
		n.Credential = none
		k.novaPassword()
	case applicationCredential:
		if n.Credential == none || n.CredentialSecret == "" {
			k.fail("nova", "auth_type", "it needs application_credential_id or application_credential_name, and application_credential_secret")
		}
	default:
		k.fail("nova", "auth_type", "%q is not supported; use password or v3applicationcredential", n.authType)
		return
	}
	if n.Credential.ID == "" && n.User.ID == "" && (n.User.Name == "" || n.UserDomain == none) {
		k.fail("nova", "username", "Keystone needs user_id, or this with user_domain_name or user_domain_id")
	}
}

func (k *checker) novaPassword() {
	n, none, scopes := k.Nova, Named{}, 0
	if n.Password == "" {
		k.fail("nova", "password", "Keystone needs it; set it, or turn off notify_nova_on_port_status_changes")
	}
	for _, set := range []bool{n.Project != none, n.Domain != none, n.SystemScope != ""} {
		if set {
			scopes++
		}
	}
	switch {
	case scopes > 1:
		k.fail("nova", "project_name", "a token has one scope; keep one of project, domain and system_scope")
	case n.SystemScope != "" && n.SystemScope != "all":
		k.fail("nova", "system_scope", "the only such scope is all")
	case n.Project.ID == "" && n.Project.Name != "" && n.ProjectDomain == none:
		k.fail("nova", "project_name", "it needs project_domain_name or project_domain_id")
	}
}
