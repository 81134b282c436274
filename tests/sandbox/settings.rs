//! The built-in policies show the host's settings, and none of the files beside them that hold
//! secrets. Each test makes up its own `/etc` and `/var/lib` in a private mount namespace.

use safe_cli_runner::policy::BUILT_IN;

use crate::support::{Ran, Run, SECRET, World, is_root};

/// Where programs keep passwords, tokens and keys, and what names the host.
const SECRETS: &str = "
    /etc/shadow /etc/gshadow /etc/security/opasswd /etc/sudoers /etc/krb5.keytab /etc/fstab
    /etc/machine-id /var/lib/dbus/machine-id /etc/hostname /var/lib/systemd/random-seed
    /etc/environment /etc/profile /etc/profile.d/proxy.sh /etc/bash.bashrc /etc/zsh/zshenv
    /etc/default/cacerts /etc/sysconfig/proxy /etc/R/Renviron.site /etc/R/Rprofile.site
    /etc/ssh/ssh_host_ed25519_key /etc/ssh/ssh_config /etc/wireguard/wg0.conf
    /etc/ssl/private/server.key /etc/pki/tls/private/localhost.key /etc/pki/CA/private/cakey.pem
    /etc/pki/nssdb/key4.db /etc/pki/entitlement/1-key.pem /etc/pki/java/keystore.jks
    /etc/letsencrypt/live/site/privkey.pem /etc/gnutls/server.key /etc/mono/certstore/keypairs/key
    /etc/maven/settings.xml /etc/pip.conf /etc/xdg/pip/pip.conf /etc/npmrc /etc/gemrc /etc/wgetrc
    /etc/gitconfig /etc/perl/CPAN/Config.pm /etc/perl/Net/libnet.cfg /etc/ccache.conf
    /etc/apt/auth.conf /etc/apt/sources.list /etc/yum.repos.d/private.repo /etc/pacman.conf
    /etc/pacman.d/gnupg/secring.gpg /var/cache/debconf/passwords.dat /etc/rpm/macros
    /etc/php/8.2/fpm/pool.d/www.conf /etc/php/8.2/apache2/php.ini /etc/php-fpm.d/www.conf
    /etc/php/php-fpm.d/www.conf /var/lib/php/sessions/sess_1
    /etc/java-17-openjdk/management/jmxremote.password
    /etc/java-openjdk/management/jmxremote.password
    /etc/odbc.ini /etc/mysql/debian.cnf /etc/my.cnf /etc/redis/redis.conf
    /etc/postgresql/15/main/pg_hba.conf /etc/postgresql-common/pg_service.conf
    /var/lib/postgresql/.pgpass /etc/ldap/ldap.conf /etc/cups/printers.conf
    /etc/lynx/lynx.cfg /etc/w3m/config /etc/chromium/policies/managed/enrollment.json
    /etc/docker/daemon.json /etc/containers/auth.json /etc/kubernetes/admin.conf";

/// These lie in a directory that has to be granted whole, so they are denied by name.
const DENIED: &str = "
    /etc/libreoffice/registry/oo-ldap.xcd
    /etc/java/java-21-openjdk/java-21-openjdk/conf/management/jmxremote.password";

/// Runs `safe-cli exec` on a host where `set_up` has run, which can call `plant TEXT PATH...`.
fn exec_after(w: &World, set_up: &str, flags: &str, command: &str) -> Ran {
    let script = format!(
        r#"plant() {{ text=$1; shift; mkdir -p $(dirname "$@"); echo $text | tee "$@" > /dev/null; }}
        cp /etc/ld.so.cache .
        for place in /etc /var/lib /var/cache; do mount -t tmpfs -o mode=755 none $place; done
        mv ld.so.cache /etc
        {set_up}
        exec "$SAFE_CLI" exec {flags} -- {command}"#
    );
    let mut unshare = w.command("unshare");
    if !is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--mount", "bash", "-ec", &script]).env("ANTHROPIC_API_KEY", "sk-made-up").run()
}

/// Plants a canary at each of `paths`, and has the command name those that it can read.
fn search(w: &World, flags: &str, paths: &[&str]) -> Ran {
    let paths = paths.join(" ");
    exec_after(w, &format!("plant {SECRET} {paths}"), flags, &format!("grep -l {SECRET} {paths}"))
}

#[track_caller]
fn assert_all_hidden(w: &World, flags: &str, paths: &[&str]) {
    let ran = search(w, flags, paths);
    assert_eq!(ran.out, "", "{flags}");
    for path in paths {
        let errors = ["No such file or directory", "Permission denied"];
        let refused = errors.iter().any(|error| ran.err.contains(&format!("{path}: {error}")));
        assert!(refused, "{flags}: {path}: {ran:?}");
    }
}

#[test]
fn no_built_in_policy_shows_a_file_that_holds_secrets() {
    let w = World::new();
    let secrets: Vec<_> = SECRETS.split_whitespace().collect();
    assert_eq!(
        search(&w, "--read /etc --read /var/lib --read /var/cache", &secrets).ok(),
        secrets.join("\n")
    );
    assert_all_hidden(&w, "--isolation landlock", &secrets);

    let all = [secrets, DENIED.split_whitespace().collect()].concat();
    for (name, _) in BUILT_IN.iter().filter(|(name, _)| *name != "system-settings") {
        assert_all_hidden(&w, &format!("--policy {name}"), &all);
    }
}

#[test]
fn settings_are_found_through_the_links_of_each_distribution() {
    let set_up = "
        plant debian /etc/php/8.2/mods-available/a.ini
        mkdir -p /etc/php/8.2/cli/conf.d; ln -s /etc/php/8.2/mods-available/a.ini /etc/php/8.2/cli/conf.d
        plant fedora /etc/pki/ca-trust/extracted/pem/bundle.pem /etc/pki/ca-trust/extracted/java/cacerts
        mkdir -p /etc/pki/tls/certs /etc/pki/java
        ln -s /etc/pki/ca-trust/extracted/pem/bundle.pem /etc/pki/tls/certs/ca-bundle.crt
        ln -s /etc/pki/ca-trust/extracted/java/cacerts /etc/pki/java
        plant arch /etc/ca-certificates/extracted/tls-ca-bundle.pem
        mkdir /etc/ssl; ln -s ../ca-certificates/extracted/tls-ca-bundle.pem /etc/ssl/cert.pem";
    let cat = "cat /etc/php/8.2/cli/conf.d/a.ini /etc/pki/tls/certs/ca-bundle.crt \
        /etc/pki/java/cacerts /etc/ssl/cert.pem";
    let w = World::new();
    for flags in ["", "--policy strict", "--isolation landlock"] {
        assert_eq!(exec_after(&w, set_up, flags, cat).ok(), "debian\nfedora\nfedora\narch");
    }
}

#[test]
fn every_setting_is_optional_and_read_only() {
    let (_, text) = BUILT_IN.iter().find(|(name, _)| *name == "system-settings").unwrap();
    let policy: serde_json::Value = serde_json::from_str(text).unwrap();
    for (access, entries) in policy["filesystem"].as_object().unwrap() {
        assert!(access == "read" || access == "deny", "{access}");
        for entry in entries.as_array().unwrap() {
            assert_eq!(entry["optional"], true, "{entry}");
        }
    }
}
