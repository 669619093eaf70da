"""The topics by which the owner browses the catalog. Each entry names one by its key."""

TOPICS = {
    "documents": "Documents and PDF",
    "data": "Spreadsheets and data files",
    "databases": "Databases",
    "images": "Images, charts and design",
    "media": "Audio and video",
    "web": "Browsers and web search",
    "code": "Code and repositories",
    "cloud": "Cloud, builds and releases",
    "monitoring": "Monitoring and analytics",
    "work": "Tasks, issues and notes",
    "messages": "Mail, chat and calendars",
    "business": "Customers, payments and sites",
    "files": "Files and text",
    "science": "Maths, science and games",
    "places": "Dates, times and maps",
    "security": "Networks and security",
    "agents": "AI and automation",
}
