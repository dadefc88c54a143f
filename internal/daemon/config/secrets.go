package config

import (
	"net/url"
	"regexp"
	"strings"
)

// sureSecret is narrower than secretName, which also takes such as service_token_roles_required = false.
var sureSecret = regexp.MustCompile(`(pass|passwd|password|passphrase|secret|token|credential|key|psk)s?$`)

// IsSecretName reports whether the whole value of an option or key of this name is a secret.
func IsSecretName(name string) bool { return sureSecret.MatchString(fold(name)) }

// plainDollars turns a value as it is written into the one that is used.
var plainDollars = strings.NewReplacer("$$", "$", `\$`, "$")

var urlPassword = regexp.MustCompile(`(?:://|,)[^:/@,]*:([^@]+)@`)

// Secrets returns the passwords and the like in all that was read, other services' options included,
// so that they can be struck from text that leaves the host.
func (c *Config) Secrets() []string {
	if c.settings == nil {
		return nil
	}
	var secrets []string
	for _, e := range c.settings.entries {
		for _, value := range []string{e.value, plainDollars.Replace(e.value)} {
			for _, match := range urlPassword.FindAllStringSubmatch(value, -1) {
				plain, _ := url.PathUnescape(match[1])
				secrets = append(secrets, match[1], plain)
			}
			if IsSecretName(e.name) {
				secrets = append(secrets, value)
			}
		}
	}
	return secrets
}
