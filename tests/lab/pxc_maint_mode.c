/* A MariaDB plugin that only adds the global variable pxc_maint_mode, by which Percona's tools drain a node. */
#include <stddef.h>
#include <mysql/plugin.h>

static unsigned long mode;
static const char *names[] = {"DISABLED", "SHUTDOWN", "MAINTENANCE", NULL};
static TYPELIB modes = {3, "", names, NULL};
static MYSQL_SYSVAR_ENUM(maint_mode, mode, PLUGIN_VAR_RQCMDARG, "Has no effect on the server", NULL, NULL, 0, &modes);
static struct st_mysql_sys_var *variables[] = {MYSQL_SYSVAR(maint_mode), NULL};
static struct st_mysql_daemon descriptor = {MYSQL_DAEMON_INTERFACE_VERSION};

maria_declare_plugin(pxc) {
  MYSQL_DAEMON_PLUGIN, &descriptor, "pxc", "proxydeck", "pxc_maint_mode for tests", PLUGIN_LICENSE_BSD,
  NULL, NULL, 0x0100, NULL, variables, "1.0", MariaDB_PLUGIN_MATURITY_STABLE
} maria_declare_plugin_end;
