package nova

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// expiryMargin is how long before its end a token is replaced.
const expiryMargin = 2 * time.Minute

// entity is a user, project, domain or application credential in a request for a token.
type entity struct {
	ID       string  `json:"id,omitzero"`
	Name     string  `json:"name,omitzero"`
	Domain   *entity `json:"domain,omitzero"`
	User     *entity `json:"user,omitzero"`
	Password string  `json:"password,omitzero"`
	Secret   string  `json:"secret,omitzero"`
}

type tokenRequest struct {
	Auth struct {
		Identity struct {
			Methods    []string `json:"methods"`
			Password   *entity  `json:"password,omitzero"`
			Credential *entity  `json:"application_credential,omitzero"`
		} `json:"identity"`
		Scope struct {
			Project *entity `json:"project,omitzero"`
			Domain  *entity `json:"domain,omitzero"`
			System  struct {
				All bool `json:"all"`
			} `json:"system,omitzero"`
		} `json:"scope,omitzero"`
	} `json:"auth"`
}

type tokenReply struct {
	Token struct {
		ExpiresAt time.Time `json:"expires_at"`
		Catalog   []struct {
			Type      string `json:"type"`
			Endpoints []struct {
				Interface string `json:"interface"`
				Region    string `json:"region"`
				RegionID  string `json:"region_id"`
				URL       string `json:"url"`
			} `json:"endpoints"`
		} `json:"catalog"`
	} `json:"token"`
}

// identify returns nil for nothing. An id needs no domain.
func identify(n, domain config.Named) *entity {
	switch {
	case n.ID != "":
		return &entity{ID: n.ID}
	case n.Name != "":
		return &entity{Name: n.Name, Domain: identify(domain, config.Named{})}
	}
	return nil
}

func credentials(n config.Nova) (r tokenRequest) {
	identity := &r.Auth.Identity
	scope := &r.Auth.Scope
	user := identify(n.User, n.UserDomain)
	if credential := identify(n.Credential, config.Named{}); credential != nil {
		credential.Secret = n.CredentialSecret
		if credential.ID == "" {
			credential.User = user
		}
		identity.Methods = []string{"application_credential"}
		identity.Credential = credential
		return r
	}
	user.Password = n.Password
	identity.Methods = []string{"password"}
	identity.Password = &entity{User: user}
	scope.Project = identify(n.Project, n.ProjectDomain)
	scope.Domain = identify(n.Domain, config.Named{})
	scope.System.All = n.SystemScope != ""
	return r
}

// authenticate gets a token, and Nova's address from its catalog.
func (c *Client) authenticate(ctx context.Context) error {
	c.token = ""
	var reply tokenReply
	url := strings.TrimSuffix(strings.TrimRight(c.cfg.AuthURL, "/"), "/v3") + "/v3/auth/tokens"
	response, err := c.post(ctx, url, credentials(c.cfg), &reply)
	switch {
	case err != nil:
		return fmt.Errorf("asking Keystone for a token: %w", err)
	case response.status == http.StatusUnauthorized:
		return errors.New("the credentials were refused by Keystone; check [nova]")
	case response.status != http.StatusCreated || response.token == "":
		return fmt.Errorf("%s answered with status %d and no token; check [nova] auth_url", url, response.status)
	}
	for _, service := range reply.Token.Catalog {
		for _, e := range service.Endpoints {
			if region := c.cfg.Region; service.Type == "compute" && e.Interface == c.cfg.Interface && (region == "" || region == e.RegionID || region == e.Region) {
				c.token = response.token
				c.renew = reply.Token.ExpiresAt.Add(-expiryMargin)
				c.endpoint = strings.TrimRight(e.URL, "/")
				return nil
			}
		}
	}
	return fmt.Errorf("the catalog has no %s compute endpoint in region %q; check [nova] endpoint_type, region_name and the token's scope", c.cfg.Interface, c.cfg.Region)
}
